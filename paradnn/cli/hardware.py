"""`paradnn hardware`."""

from paradnn.cli import options


def hardware(format: options.TableFormat = "table") -> None:
    """List the chips of the catalogue, which --on can estimate."""
    from paradnn.api.hardware import CONNECTIONS
    from paradnn.api.hardware import hardware as catalogue
    from paradnn.cli.tables import print_table

    table = catalogue()
    details = [*CONNECTIONS, "note", "sources"]
    print_table(table.drop(columns=details) if format == "table" else table, format)
