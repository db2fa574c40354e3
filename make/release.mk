.PHONY: dist notebooks

# The sdist, and a wheel for this platform built from it.
dist: $(INSTALLED) toolchain
	$(BIN)/python -m build

# Copies of the notebooks with their outputs, in out/notebooks. RHGNN_DATA names real hypergraphs.
notebooks: $(INSTALLED) lib
	mkdir -p out/notebooks
	cp notebooks/*.ipynb out/notebooks
	PATH="$(abspath $(BIN)):$$PATH" jupyter execute --inplace out/notebooks/*.ipynb
