"""Recognises hypergraph code in plain torch while it runs, and runs it on our kernels.

A ``Session`` sees every torch call of one forward pass. A rule may answer a call with a lazy
tensor, whose ``Node`` holds both the call and a form that says what it means. Later rules read the
forms, so that a gather and a scatter become one aggregation. Any other use makes the tensor real.
"""

# Importing a module of rules registers them. The first rule that takes a call wins.
from . import gathers, views, arithmetic, rowwise, scatters, matrices  # noqa: F401, I001
from . import dense, elu, dots, dropout, norms, layouts, functions, softmaxes  # noqa: F401
from . import casts, keys, transposes  # noqa: F401
