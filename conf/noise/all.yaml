names: null # every corruption of the suite
