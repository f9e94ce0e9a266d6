"""Accounts, users and QOS in slurmdbd: read them, compare them with the inventory, and change them."""
