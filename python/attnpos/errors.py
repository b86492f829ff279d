class RuleError(ValueError):
    """A rule that cannot be traced or compiled."""
