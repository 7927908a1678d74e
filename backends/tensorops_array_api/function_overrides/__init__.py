"""How a NumPy or PyTorch function runs on masked tensors, with its own values, dtype and errors.

The native function decides wherever it can, and a rule, written with ops, supplies the rest:

| Class | Values | Mask | Dtype and errors |
|---|---|---|---|
| `Elementwise` | The native function | Valid where all operands are | The native function |
| `Structural` | The native function | The rule, on dummy values | The native function |
| `Computed` | The rule | The rule | The native function, on tiny dummy operands |

A native function cannot read another backend's tensor, so there every class acts as `Computed`.
"""
