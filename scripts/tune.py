"""The same as `offrl tune`."""

from offrl_torch.cli import main

if __name__ == "__main__":
    raise SystemExit(main("tune"))
