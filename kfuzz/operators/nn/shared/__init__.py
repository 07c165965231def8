"""What several families of standard operators share: knobs, bins and fills."""
