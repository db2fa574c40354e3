from benchmarks.pyg_import import import_pyg

import_pyg()
