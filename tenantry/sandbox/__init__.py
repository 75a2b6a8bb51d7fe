"""A site on loopback. It imports none of the product, so that it cannot share its mistakes."""
