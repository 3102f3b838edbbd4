"""Which paths a QP sprays over, and how healthy each of them is."""
