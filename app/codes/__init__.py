"""Every error and warning that a user can meet, each declared once. `docs/codes.md` lists them."""
