"""Tries a site with a throwaway tenant, and reports on it without saying whose site it is."""
