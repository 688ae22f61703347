"""The named recipes. Installed as `detect_recipes`, so that `--config NAME` works anywhere."""
