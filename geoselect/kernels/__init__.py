"""The operations that models are built from. `portable.Kernels` is the interface, and its plain torch twin."""
