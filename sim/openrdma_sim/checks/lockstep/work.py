"""Work that only lock step gives to the model's commit stage."""

from ...model.work import Ack, Flag


class Landed(Ack):
    """Never sent: it passes the commit stage to show which messages a NAK may count."""


class Located(Flag):
    """A NIC may look up a flag's page as soon as it is due, and then wait for its payload."""

    def __init__(self, flag: Flag, address: int | None) -> None:
        super().__init__(flag.span, flag.data)
        self.address = address
