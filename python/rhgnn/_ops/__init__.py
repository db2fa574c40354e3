"""The torch ops, under ``torch.ops.rhgnn``: a kernel call, a fake kernel and a gradient each."""
