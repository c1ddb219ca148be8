"""One module a library, each turning its fitted models into plans."""
