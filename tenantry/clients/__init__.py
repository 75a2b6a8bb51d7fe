"""Thin clients with typed results and errors. All of the product's network calls are made here."""
