"""Importing this registers `attn_implementation="attnpos"`. A layer's `position_encoding` then gives its terms.

transformers has no hook for an assignment to a layer, for saving or for loading, so the import also wraps those calls.
Each passes straight on for a model that has no encoding.
"""

import transformers

from attnpos.transformers import adapters, folders, layers
from attnpos.transformers.attention import attention_forward
from attnpos.transformers.folders import load
from attnpos.transformers.masks import describe_mask

__all__ = ["load"]

transformers.AttentionInterface.register(layers.IMPLEMENTATION, attention_forward)
transformers.AttentionMaskInterface.register(layers.IMPLEMENTATION, describe_mask)
layers.install()
folders.install()
adapters.install()
