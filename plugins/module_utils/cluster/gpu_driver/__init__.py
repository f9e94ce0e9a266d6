"""The vendor's packaged GPU driver: what a host has, what it should have, and the way there."""
