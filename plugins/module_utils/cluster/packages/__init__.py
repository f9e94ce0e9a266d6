"""Install what a host lacks with apt or dnf, and never replace what the site has put there."""
