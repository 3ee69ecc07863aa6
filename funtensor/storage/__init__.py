"""Trees in files: the code behind `funtensor.save` and `funtensor.load`."""
