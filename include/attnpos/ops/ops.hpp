#pragma once

// Every differentiable operation that an encoding or a model may use.
#include "attnpos/ops/activation.hpp"
#include "attnpos/ops/binary.hpp"
#include "attnpos/ops/broadcast.hpp"
#include "attnpos/ops/cross_entropy.hpp"
#include "attnpos/ops/custom.hpp"
#include "attnpos/ops/dropout.hpp"
#include "attnpos/ops/layer_norm.hpp"
#include "attnpos/ops/layers.hpp"
#include "attnpos/ops/linear.hpp"
#include "attnpos/ops/rearrange.hpp"
#include "attnpos/ops/rotate.hpp"
#include "attnpos/ops/running_sum.hpp"
#include "attnpos/ops/select.hpp"
#include "attnpos/ops/softmax.hpp"
#include "attnpos/ops/terms.hpp"
#include "attnpos/ops/unary.hpp"
