"""A NIC made of the golden model's pieces, with time: the model back end."""
