"""Device models. In each, a host driver sends descriptors and bytes to a simulated device."""
