"""A real card, through Linux's VFIO, and the GPU beside it."""

from ..errors import CardError
from .cuda import Cuda
from .device import Card
from .exchange import Exchange
from .service import Service
from .settings import card_attributes, card_settings

__all__ = ["Card", "CardError", "Cuda", "Exchange", "Service", "card_attributes", "card_settings"]
