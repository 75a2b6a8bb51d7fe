"""The resources that are particular to a kind of site."""
