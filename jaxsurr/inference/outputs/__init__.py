"""The model behind `calibrate`: a GP on the simulator's outputs, and a cheap likelihood of them."""
