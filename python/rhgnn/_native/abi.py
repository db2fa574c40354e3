"""The exports and constants of the Go library. ``make abi`` writes this file."""

# ruff: noqa: E501
# fmt: off
from ctypes import Structure
from ctypes import c_bool as BOOL
from ctypes import c_double as REAL
from ctypes import c_int64 as INT
from ctypes import c_void_p as PTR
from enum import IntEnum

EXPORTS: dict[str, tuple[type, ...]] = {
    "replay": (INT, INT, PTR, PTR, PTR, PTR, PTR),
    "centre": (INT, INT, INT, INT, PTR, PTR, PTR, PTR),
    "nearest": (INT, INT, INT, INT, INT, INT, INT, REAL, PTR, PTR, PTR, PTR),
    "sample": (PTR, INT, INT, INT, PTR, PTR, PTR, PTR),
    "read_sample": (PTR, PTR, PTR, PTR, PTR),
    "cuda_open": (PTR, INT, PTR, PTR),
    "cuda_table": (PTR, INT, PTR, PTR, INT, INT, INT, PTR, PTR),
    "cuda_write": (PTR, PTR, INT, INT),
    "cuda_tune": (PTR, PTR, INT, PTR),
    "cuda_map_scratch": (PTR, INT, INT, PTR),
    "cuda_gather": (PTR, PTR, PTR, INT, INT, PTR, PTR),
    "cuda_gather_gated": (PTR, PTR, PTR, PTR, PTR),
    "cuda_activate": (PTR, PTR, INT, PTR, PTR),
    "cuda_gate": (PTR, PTR, PTR, INT, PTR, PTR, INT),
    "cuda_move_rows": (PTR, PTR, INT, INT, INT, INT, INT, INT, INT),
    "cuda_pin": (PTR, INT, INT, INT, PTR),
    "cuda_unpin": (PTR, INT),
    "cuda_pieces": (PTR, PTR, INT, INT, PTR, PTR),
    "cuda_product": (PTR, PTR, PTR, PTR, INT, INT, INT),
    "cuda_redo_product": (PTR, PTR, PTR, INT, INT, INT, INT, INT, INT, INT),
    "cuda_drop_entries": (PTR, PTR, INT, INT, INT, INT, INT, PTR),
    "cuda_segment_sum": (PTR, PTR, PTR, PTR, INT, INT, INT, INT, INT),
    "cuda_segment_max": (PTR, PTR, PTR, PTR, INT, INT, INT, INT, INT, INT, INT, INT, INT),
    "cuda_pair_dots": (PTR, PTR, INT, INT, INT, INT, INT, INT, INT, INT, INT, INT, INT, INT, INT),
    "cuda_pair_scores": (PTR, PTR, INT, INT, REAL, REAL, REAL, REAL, INT, INT, INT, INT, INT, INT, INT, INT),
    "cuda_segment_softmax": (PTR, PTR, PTR, PTR, INT),
    "cuda_compare_nonzeros": (PTR, PTR, INT, INT, INT, INT, INT, INT),
    "cuda_compare": (PTR, PTR, INT, INT, INT, INT, INT, INT, INT, INT),
    "features": (INT, INT, PTR, REAL, INT, PTR, PTR),
    "features_hold": (INT, PTR, INT, INT, PTR, PTR),
    "count_features": (PTR, PTR),
    "list_features": (INT, PTR, PTR, PTR),
    "project_scratch": (INT, PTR, INT, PTR),
    "project": (INT, INT, PTR, INT, INT, INT, INT, PTR, PTR, INT, PTR, PTR, PTR),
    "weight_grad": (INT, INT, PTR, INT, INT, INT, INT, PTR, PTR, PTR, PTR),
    "normalise": (INT, INT, INT, INT, PTR, PTR, PTR, PTR),
    "from_pairs": (INT, INT, INT, PTR, PTR, PTR, PTR),
    "merge": (INT, INT, INT, PTR, PTR, PTR, PTR),
    "graph": (INT, INT, INT, PTR, PTR, PTR, PTR, PTR),
    "active": (PTR, PTR),
    "ends": (PTR, PTR, PTR),
    "partition": (PTR, PTR, REAL, REAL, INT, PTR, PTR, PTR, PTR),
    "bounded_partition": (PTR, PTR, PTR, PTR, PTR, PTR),
    "describe": (PTR, INT, PTR, INT, PTR),
    "scalings": (PTR, INT, PTR, PTR, PTR),
    "hop": (PTR, INT, INT, PTR, PTR, PTR, PTR, PTR),
    "grid_arrange": (PTR, INT, PTR, INT, PTR, PTR, PTR, PTR, PTR),
    "grid_bounds": (PTR, INT, PTR),
    "grid_read": (INT, INT, INT, INT, PTR, PTR, PTR, PTR, PTR, INT, INT, INT, PTR, PTR),
    "grid_deal": (PTR, INT, INT, INT, INT, INT, PTR, PTR, PTR, PTR),
    "grid_number_rows": (INT, INT, INT, PTR, PTR, PTR, PTR),
    "grid_number_edges": (INT, INT, INT, PTR, PTR, PTR),
    "grid_owners": (INT, INT, INT, PTR, PTR),
    "grid_blocks": (INT, INT, PTR),
    "grid_order": (INT, INT, INT, INT, INT, INT, PTR, PTR, PTR, PTR),
    "grid_count": (PTR, INT, INT, INT, INT, INT, PTR, PTR, PTR, PTR, PTR),
    "grid_rank": (PTR, PTR),
    "grid_aggregates_first": (INT, INT, INT, INT, PTR),
    "grid_machine": (PTR, PTR),
    "grid_fit": (PTR, PTR),
    "place": (PTR, PTR, PTR, PTR),
    "bind": (PTR, PTR, PTR, PTR, PTR),
    "most_entries": (PTR, PTR),
    "cuda_reads_gradient": (PTR, PTR, INT, PTR),
    "cuda_bind": (PTR, PTR, PTR, PTR, PTR, PTR, PTR, PTR, INT, PTR),
    "run_pass": (PTR, PTR),
    "hypergcn_endpoints": (INT, PTR, PTR, PTR),
    "link": (PTR, INT, PTR, PTR, PTR),
    "read_links": (PTR, PTR, PTR, PTR),
    "start": (PTR, PTR, PTR),
    "go_version": (PTR,),
    "free": (PTR,),
    "release": (PTR,),
    "negatives": (PTR, INT, INT, INT, INT, INT, PTR, PTR, PTR, PTR, PTR),
    "over_pairs": (INT, INT, INT, INT, INT, INT, INT, INT, PTR, PTR, PTR, PTR, PTR),
    "listed_graph": (INT, INT, INT, PTR, PTR, PTR, PTR),
    "dual_graph": (PTR, PTR, PTR),
    "valued_graph": (PTR, PTR, PTR, PTR),
    "product_graph": (PTR, INT, PTR, PTR, INT, PTR, PTR, PTR, PTR, PTR, PTR),
    "same": (INT, INT, PTR, INT, INT, PTR, INT, PTR),
    "prepare": (PTR, INT, INT, PTR, INT, INT, PTR),
    "propagate": (INT, INT, PTR, INT, PTR, PTR),
    "activate": (INT, INT, PTR, PTR),
    "elu": (INT, INT, PTR, PTR, PTR),
    "gate": (INT, INT, PTR, PTR, PTR, PTR),
    "roster_distinguish": (INT, PTR),
    "roster_mark": (INT, INT, INT, PTR, PTR, PTR, PTR),
    "roster_carry": (INT, INT, PTR, PTR, PTR, PTR, PTR, PTR, PTR, PTR, PTR, PTR, PTR, PTR, PTR),
    "segment_sum": (INT, INT, PTR, INT, INT, INT, PTR, PTR, PTR, PTR),
    "pair_dots": (INT, INT, PTR, INT, INT, PTR, PTR, PTR, PTR),
    "segment_max": (INT, INT, PTR, INT, INT, INT, PTR, PTR, PTR, PTR, INT, INT),
    "totals": (INT, INT, PTR, INT, INT, PTR, PTR),
    "spread": (INT, INT, PTR, INT, INT, PTR, PTR),
    "softmax": (INT, INT, PTR, INT, INT, PTR, PTR, PTR),
    "pair_scores": (INT, INT, PTR, INT, REAL, REAL, REAL, REAL, INT, PTR, PTR, PTR, PTR),
    "places": (PTR, PTR),
    "divide_budget": (PTR, PTR, INT),
    "dense_batch": (PTR, INT, INT, PTR),
    "sparse_batches": (PTR, INT, PTR, PTR, PTR),
    "schedule": (PTR, PTR, PTR, INT, PTR),
    "take_schedule": (PTR, PTR, PTR, PTR, PTR),
    "uncached_rows": (PTR, PTR, INT, PTR),
    "copy_mapped": (PTR, INT, INT, INT, INT, INT, PTR, PTR),
    "same_mapped": (INT, PTR, INT, INT, INT, INT, INT, PTR, PTR),
    "run_batch": (INT, INT, INT, INT, INT, INT, INT, PTR, PTR, PTR, INT, PTR, PTR, PTR, PTR, PTR),
    "cuda_block_sums": (PTR, PTR, INT, INT, INT, INT, INT, INT, INT, INT),
    "collapsed_batch": (PTR, PTR, INT, INT, PTR),
    "collapse_hops": (PTR, INT, PTR, PTR, PTR, PTR),
    "sheet_room": (INT, INT, PTR, PTR, PTR),
    "scan_sheet": (PTR, INT, INT, INT, INT, INT, INT, INT, PTR, PTR, PTR, PTR, PTR, PTR),
    "hif_room": (INT, INT, PTR, PTR),
    "read_hif": (PTR, INT, INT, INT, PTR, PTR, PTR, PTR, PTR, PTR),
    "cells_equal": (PTR, INT, INT, INT, PTR, PTR, PTR, INT, PTR, PTR),
    "cell_integers": (PTR, INT, INT, INT, PTR, PTR, PTR, INT, PTR),
    "cell_numbers": (PTR, INT, INT, INT, PTR, PTR, PTR, INT, PTR),
    "join_cells": (PTR, INT, INT, INT, PTR, PTR, PTR, INT, PTR, PTR),
    "intern_cells": (PTR, INT, INT, INT, PTR, PTR, PTR, PTR, INT, PTR, PTR),
    "rank_ids": (PTR, INT, PTR, PTR, PTR, PTR),
    "drop_repeats": (PTR, INT, INT, PTR, PTR, PTR),
}

MASK_BITS = 16
GATE_PARTS = 1024
STAY = 0
TO_EDGES = 1
TO_VERTICES = 2
BOTH = 3
PIECES = 4096
CLUSTERS = 4096
ARENA_ALIGNMENT = 64
END = 255
IN_INVERSE = 4
IN_ROOT = 8
OUT_INVERSE = 16
OUT_ROOT = 32
COMPACT_IN = 64
COMPACT_OUT = 128
EDGE_WEIGHT = 256
EDGE_MEAN = 512
EDGE_UNI = 1024
STRATEGY_SHIFT = 11


class TableKind(IntEnum):
    PLAN = 0
    LISTS = 1


class Known(IntEnum):
    NOTHING = 0
    MAPPED = 1
    SUMMED = 2


class DeviceType(IntEnum):
    FLOAT32 = 0
    FLOAT16 = 1
    BFLOAT16 = 2


class Edit(IntEnum):
    MEAN = 0
    SUM = 1
    MAX = 2
    REPLACE = 3
    KEEP = 4
    REMOVE = 5


class LinkRule(IntEnum):
    EXTREMES = 0
    MEDIATORS = 1
    BOTH = 2


class Negatives(IntEnum):
    SIZED = 0
    MOTIF = 1
    CLIQUE = 2
    DEGREE = 3


class Placement(IntEnum):
    COMPRESSED = 0
    FIRST = 1
    FIRST_OF_ALL = 2
    BETWEEN = 3
    LAST = 4


class Demand(IntEnum):
    OUTPUT = 0
    WEIGHT_GRADIENT = 1
    INPUT_GRADIENT = 2


class Strategy(IntEnum):
    PLAIN = 0
    PAPER = 1
    SHARED = 2
    AUTO = 3


class Budget(Structure):
    __slots__ = ()
    _fields_ = (("memory", INT), ("weights", INT), ("first_weight", INT), ("row", INT), ("columns", INT), ("channels", INT), ("vertices", INT), ("edges", INT), ("incidences", INT), ("collapsed", INT), ("on_host", BOOL), ("plain", BOOL), ("self_term", BOOL), ("scaled_self_term", BOOL), ("least", INT), ("room", INT), ("sums", INT), ("entries", INT), ("resident_vertices", INT), ("resident_edges", INT), ("floor", INT), ("workspace", INT), ("arena", INT), ("temporaries", INT), ("total", INT), ("spare", INT), ("batch", INT),)


class HifRecord(IntEnum):
    INCIDENCE = 0
    NODE = 1
    EDGE = 2
    MEMBER = 3
    TAIL = 4
    HEAD = 5


class HifUnused(IntEnum):
    DIRECTIONS = 1
    INCIDENCE_WEIGHTS = 2
    INCIDENCE_ATTRIBUTES = 4
    METADATA = 8
    FACES = 16
    LAYERS = 32


class Comments(IntEnum):
    NO = 0
    SPACED = 1
    ALL = 2


class JsonSchema(IntEnum):
    INTERCHANGE = 0
    XGI = 1
    HYPERGRAPHX = 2


class LayerSpec(Structure):
    __slots__ = ()
    _fields_ = (("vertices", INT), ("active", INT), ("edges", INT), ("incidences", INT), ("in_width", INT), ("out_width", INT), ("demand", INT), ("on_device", BOOL), ("float64", BOOL), ("compressible", BOOL), ("relu", BOOL), ("rate", REAL),)


class PassSpec(Structure):
    __slots__ = ()
    _fields_ = (("placement", INT), ("demand", INT), ("threads", INT), ("before", INT), ("after", INT), ("bias_map", INT), ("rows", INT),)


class Workspace(Structure):
    __slots__ = ()
    _fields_ = (("scratch", INT), ("gated", INT), ("product", INT), ("mapped", INT),)


class ScheduleRequest(Structure):
    __slots__ = ()
    _fields_ = (("to_edges", BOOL), ("order", INT), ("policy", INT), ("handle", PTR), ("buffer", INT), ("slots", INT), ("base", INT), ("resident", INT), ("blocks", INT), ("sent", INT), ("indices", INT),)


class HopCall(Structure):
    __slots__ = ()
    _fields_ = (("offsets", PTR), ("senders", PTR), ("places", PTR), ("owners", PTR), ("piece", INT), ("pieces", INT),)


class FeatureLayout(IntEnum):
    DENSE = 0
    DENSE_FACTOR = 1
    CSR32 = 2
    CSR64 = 3
    COO = 4


class FeatureSource(Structure):
    __slots__ = ()
    _fields_ = (("layout", INT), ("rows", INT), ("cols", INT), ("count", INT), ("listed", INT), ("major", PTR), ("minor", PTR), ("values", PTR), ("list", PTR),)


class LayerCall(Structure):
    __slots__ = ()
    _fields_ = (("x", PTR), ("features", PTR), ("weight", PTR), ("bias", PTR), ("mask", PTR), ("sums", PTR), ("out", PTR), ("grad", PTR), ("x_grad", PTR), ("weight_grad", PTR), ("bias_grad", PTR), ("scratch", PTR), ("gated", PTR), ("product", PTR), ("mapped", PTR), ("scratch_size", INT), ("known", INT), ("seed", INT), ("stream", PTR), ("stored_seed", PTR), ("verify", BOOL), ("misplaced", BOOL),)


class MatrixCall(Structure):
    __slots__ = ()
    _fields_ = (("x", PTR), ("out", PTR), ("scratch", PTR), ("in_rows", INT), ("out_rows", INT), ("width", INT), ("scratch_size", INT),)


class EpilogueCall(Structure):
    __slots__ = ()
    _fields_ = (("bias", PTR), ("residual", PTR), ("mask", PTR), ("vertices", PTR), ("bias_map", INT), ("first_column", INT), ("rate", REAL), ("seed", INT), ("factors", PTR), ("stored_seed", PTR), ("relu", BOOL),)
