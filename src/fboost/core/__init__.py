"""Array operations, hosts, records, weighted samples, and the layout of sites."""

from fboost.core.arrays import (
    CHUNK_ROWS,
    MAX_DRAWS,
    NUMPY,
    Array,
    ArrayOps,
    EagerOps,
    Key,
    NumPyOps,
    Sampler,
    Shape,
    even_part,
    rows_in_cache,
)
from fboost.core.constraints import (
    ANGLE,
    REAL,
    Circle,
    Constraint,
    CorrCholesky,
    CorrMatrix,
    Interval,
    LowerCholesky,
    Ordered,
    PositiveDefinite,
    PositiveOrdered,
    Simplex,
    Vector,
    ZeroSum,
    covers,
    periodic,
    total_dim,
)
from fboost.core.frontend import (
    Frontend,
    Latent,
    Model,
    NUTSSettings,
    Run,
    StopModel,
    Trace,
    TracedSite,
    not_yet_run,
)
from fboost.core.guards import EXP_LIMIT, FAR, HUGE, JITTER, NEGLIGIBLE, NEGLIGIBLE_KL, TINY
from fboost.core.host import Host
from fboost.core.layout import Layout, Site, as_rows, spans
from fboost.core.progress import Progress, progress_bar
from fboost.core.records import (
    Constant,
    External,
    Record,
    find,
    is_array,
    is_static,
    map_arrays,
    rewrite,
    to_float32,
)
from fboost.core.sample import (
    Estimate,
    Sample,
    effective_size,
    largest_power,
    relative_weights,
    resample,
    truncated_weights,
)
from fboost.core.stepwise import least_squares, select_terms
from fboost.core.streams import Rng, Stream, fixed_stream
from fboost.core.words import counted
