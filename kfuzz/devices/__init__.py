"""Device models: each a host driver over a device that sees only descriptors and bytes."""
