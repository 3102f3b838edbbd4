"""Loss recovery: the NIC reports facts, a policy decides, and a service joins the two."""
