"""A run as others see it: its folder, steering it through that, and its handles.

Only `storage` loads torch.
"""
