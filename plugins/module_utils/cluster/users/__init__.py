"""Who may log in to a host: accounts, their keys and homes, and the guard on SSH."""
