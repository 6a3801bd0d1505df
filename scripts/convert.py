"""The same as `offrl convert`."""

from offrl_torch.cli import main

if __name__ == "__main__":
    raise SystemExit(main("convert"))
