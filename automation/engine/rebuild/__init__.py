"""`recover`: rebuilds a tenant's state from what is live, and writes nothing but that state.

The real program runs against an empty, throwaway stack, so every name, option and dependency is the one that
`up` would store. But Pulumi is attached to stand-ins for its plugins, which answer each create by reading
what exists. What does not exist is then dropped, and the rest is imported into the tenant's stack.
"""
