"""What depute raises. Each is also the built-in type that LiteRT raises in its place."""


class ModelError(ValueError):
    """The file is missing, damaged or not a model."""


class PrepareError(RuntimeError, ValueError):
    """The model was read but cannot run: an operator is unsupported or its operands don't fit."""


class InvokeError(RuntimeError, ValueError):
    """The values that reached an operator are at fault, such as an index that is out of range."""


class DelegateError(RuntimeError):
    """A delegate failed, and `strict=True` forbade falling back."""


class DelegateWarning(RuntimeWarning):
    """A delegate failed and was dropped. Others took over its work."""


class InputError(ValueError):
    """A file given to a model cannot be read, or does not fit it."""
