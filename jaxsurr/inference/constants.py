"""The limits and tuned constants of inference, grouped by the code that uses them.

The *depth* of a value is the best log-likelihood minus that value. The *typical depth* is the
depth within which a Gaussian holds about 99% of its mass (`compute_typical_depth`). A
*standardized depth* is the distance below the mean log-likelihood of a region's particles, in
units of its standard deviation (`Region.compute_standardized_depth`).
"""

# The independent random streams of a run.
ITERATION_STREAM, ASK_STREAM, SAMPLING_STREAM, BATCH_STREAM = range(4)

# Size limits.
MAX_INPUTS = 1000
MAX_SUBSPACE_RANK = 40  # Also the limit on inputs without gradients: the trend has D² / 2 terms.
MAX_REGIONS = 32
MAX_REGION_ROWS = 1024  # Beyond this, a region's GP leaves out its deepest rows.
MAX_CLASSIFIER_ROWS = 768  # Beyond this, the rows farthest from the posterior are left out.
MAX_ASK_COUNT = 4096
MAX_NONFINITE_CALLS = 256  # Calls without any finite value, after which a run raises.
MAX_SAMPLE_VALUES = 200_000_000  # Draws times parameters.
MAX_OUTPUTS = 250_000
MAX_NUISANCE_PARAMETERS = 60
MAX_OUTPUT_ROWS = (
    256  # Beyond this, a GP on the outputs leaves out the rows farthest from the best.
)

# Sentinel values and discontinuities (observations.py, convergence/validation.py).
SENTINEL_THRESHOLD = -1e20  # Any value below this stands for -inf.
REPEATED_SENTINEL_THRESHOLD = -1e9  # So does a value below this that occurs twice,
SENTINEL_MIN_DEPTH = 50.0  # and a value of at least this depth
SENTINEL_MIN_REPEATS = 5  # that occurs more often than a symmetry would explain.
DISCONTINUITY_DEPTH = 8.0  # In typical depths: the smallest drop that counts as a discontinuity.
MIN_DISCONTINUITY_COUNT = 3  # After so many drops, deeper values are treated as -inf.

# The typical set.
TYPICAL_SET_LIMIT = 3.0  # The largest standardized depth of a typical value.
RADIUS_QUANTILE = 0.995  # A point outside the ellipsoid with this much mass is extrapolated.

# The schedule of iterations (schedule.py).
ITERATIONS_PER_E_FOLD = 25  # Refits while the number of rows grows by a factor of e.
NEAR_CONVERGENCE_RATIO = 1.25  # Below this error over tolerance, refits are more frequent
FAST_REFIT_RATE = 3  # by this factor.
MAX_EXPLORATION_BATCH = 8  # Exploration points between two iterations.
BACKLOG_ITERATIONS = 4  # Rows that arrive together are fitted in at most this many iterations.
MAX_BACKLOG_ROWS = 512  # Of more such rows, a subset is fitted (working_set.py).

# Pending points (design/pending.py).
MIN_OVERDUE_AGE = 8  # A pending point is overdue once so many rows have been added since,
OVERDUE_AGE_FACTOR = 3  # and this multiple of the median age at which results came,
LATENCY_WINDOW = 32  # over so many of the latest results.
MAX_SEARCH_ATTEMPTS = 2  # A suspected mode with so many overdue points counts as a failed call.

# The scalar GP (models/scalar.py, models/transforms.py).
MAX_QUARTIC_TERMS = 70  # Up to four inputs, the trend is quartic and can follow a curved ridge.
MAX_DERIVATIVE_ROWS = 512  # Further derivative observations cost more time than they save calls.
OPTIMIZER_EVALUATIONS = 25  # L-BFGS evaluations from a warm start, for a small GP.
OPTIMIZED_COMPILE_ROWS = 256  # Beyond this, faster code repays a longer compilation.
PRIOR_CURVATURE = 0.7  # Relative to the whitening, so that an untested curvature decays.
LARGE_RANGE_DEPTH = 30.0  # In typical depths: beyond it, a logarithmic output transform is tried.
MAX_WARM_START_LOSS = 30.0  # Per observation: beyond it, the fit restarts from the prior.
REFIT_RESTART_GROWTH = 1.25  # Growth of a region's rows between multi-start fits.
WARP_SCALE = 2.5  # In posterior standard deviations: where the input transform is a power law.
WARP_STIFFNESS = 1.0  # The inverse of the optimizer's unit step, in widths of a ridge.
POWER_SCALE = 1.0  # Of the hyperprior of a positive input's exponent, around 1.
POWER_ORIGIN_MARGIN = (
    0.02  # The least distance of its origin from the bound, relative to the mean's.
)
NOISE_FLOOR = 1e-6
MAX_RELATIVE_NOISE = 0.25  # Noise over depth, so that a deep row always has some weight.

# The GP on a simulator's outputs (outputs/).
MAX_OUTPUT_DERIVATIVE_ROWS = 192
MAX_TRANSFORMED_OUTPUTS = 4096  # With more, normal errors are modelled without logarithms.
OUTPUT_OPTIMIZER_EVALUATIONS = 30
EFFECTIVE_OUTPUT_COUNT = 2  # Outputs are strongly correlated, so they count as so many in the fit.
ERROR_DIRECTION_COUNT = 8  # Along which the likelihood's sensitivity to the error is measured,
OUTPUT_DIFFERENCE_STEP = 0.05  # by steps of this many standard deviations of the data.
MIN_OUTPUT_VARIANCE_RATIO = 0.3  # Leave-one-out errors may shrink the GP's variance this far.
TRUST_SHRINK_RATE = 3.0  # D failed steps halve the trust radius this many times.
TRUST_GROWTH = 1.5  # The radius after a successful step, over that step's length.
INITIAL_TRUST_RADIUS = 0.4  # Times √D.
TRUST_REGION_STD_FRACTION = 1.0  # Replaces ANNEALING_STD_FRACTION inside a trust region.
MIN_OUTPUT_VALIDATIONS = 2  # Predictions that must come true, plus one for every three inputs.
MAX_OUTPUT_MODEL_ERROR = 0.1  # A larger relative error of the log-likelihood tries the scalar GP,
SCALAR_FALLBACK_MARGIN = 2.0  # which must be better by this factor.

# The search for other modes with emulated outputs (design/output_search.py).
SEARCH_BUDGET_OFFSET = 2  # Each mode earns this many search points, plus one for each input.
MIN_SPAN_RESIDUAL = (
    0.4  # A row with this fraction of its outputs outside the span adds a direction.
)
OSCILLATING_RANK_FACTOR = 3  # Outputs oscillate if they span more than this times D + 1 directions.
SPAN_WINDOW = 16  # Their search ends after so many rows that added no direction.
SATURATED_SPAN_FRACTION = 0.5  # If they span more of the output space, oscillation cannot show,
MAX_GLOBAL_EMULATOR_ERROR = 0.3  # and is tested if a depth's relative error exceeds this.
SPAN_BATCH_SIZE = 4
MIN_SPAN_SCORE = 3.5  # In standard deviations: a row's direction must improve the fit this clearly.
MAX_MUTATED_ROWS = 2
SEARCH_MARGIN = 1.0  # A point whose predicted depth exceeds so many stds is ruled out,
UNTESTED_SEARCH_MARGIN = 5.0  # or so many
MIN_TESTED_SEARCH_POINTS = 2  # before this number of search points.
SEARCH_THINNING_DISTANCE = 0.15  # In prior standard deviations.
FLANK_TOLERANCE = 0.25  # Of the depth: a region's model with a smaller error explains a point.
SEARCH_DESCENT_STEPS = 30  # Levenberg-Marquardt steps on the emulator, from each start.
PROMISING_DEPTH_FRACTION = 0.01  # Of the median depth over the prior: a shallower optimum counts.

# The feasibility classifier (models/feasibility.py).
MAX_MASS_LOST_TO_FAILURES = 0.01

# The likelihood-informed subspace (models/rank_selection.py).
MAX_UNREDUCED_INPUTS = 24  # With gradients, more inputs than this are reduced.
SUBSPACE_RANKS = (4, 6, 8, 12, 16, 24, 32, MAX_SUBSPACE_RANK)  # Few ranks, so few compilations.
KL_BOUND_TARGET = 0.025  # The rank is chosen to reach this bound on the KL divergence.
MAX_KL_BOUND = 3 * KL_BOUND_TARGET  # Convergence needs this bound at rows new to the basis.
KL_BOUND_WINDOW = 8  # The latest rows over which that bound is averaged.
MIN_GRADIENT_RESIDUAL = 0.03  # The fraction of a squared gradient outside the earlier ones' span.
MAX_LINEAR_LEVERAGE = 0.5  # An input further inside the gradients' span would reach its bounds.

# The branch cuts of periodic inputs (models/periodic.py).
CUT_KERNEL_CONCENTRATION = 8.0  # Of the von Mises kernel that smooths the particles.
MAX_CUT_DENSITY_RATIO = 3.0  # A cut moves if the density there is this multiple of its minimum,
NEGLIGIBLE_CUT_DENSITY = 0.05  # plus this fraction of its mean.
MIN_CUT_REGION_WEIGHT = 0.1  # Shared by all regions, since an ascending one has no mass yet.

# Population Monte Carlo (sampling/pmc.py).
MAX_PMC_ITERATIONS = 60
TEMPERED_PMC_ITERATIONS = 12  # A tempered population continues in the next iteration.
ELITE_FRACTION = 0.1  # The fraction of particles that always contributes to the next proposal.
EVIDENCE_STD_POINTS = 128  # Points over which the model's error in the evidence is averaged.
MAX_UCB_BONUS = 5.0
ANNEALING_STD_FRACTION = 0.15  # The temperature holds the tempered std at this fraction of
# `compute_max_reliable_std`.

# Regions (regions/).
MIN_IMPROVEMENT = 1.0  # A region whose best value recently rose by more is still optimizing.
MAX_FALSE_POSITIVES = 3  # Refuted predictions of remote mass, after which the envelope is cut off
ENVELOPE_CUTOFF_FACTOR = 1.2  # at this multiple of the farthest typical row's depth.
MAX_ENVELOPE_SLOPE = 0.25  # The envelope is at least twice as wide as the mode approximation.
TRUST_RADIUS_FRACTION = 0.25  # A restart's longest step, over the distance to a better mode.
NEGLIGIBLE_LOG_EVIDENCE = 8.0  # Below the total: such a region is pruned once it stalls,
MAX_MODELED_DEPTH = 1.5  # unless its best value is within so many typical depths of the best,
MIN_PRUNED_DEPTH = 0.6  # or so many once its model is determined and untempered.
MAX_EXPLAINED_ERROR = 0.1  # Relative to the depth: a row with a smaller residual is explained.
MIN_NEW_MODE_DEPTH_RATIO = 1.4  # Below this, a restart has only found a known mode's flank.
MAX_SHARED_MASS = 0.04  # Regions merge when more of one's mass lies on their common border.
MIN_MODE_WEIGHT = 1e-3  # The fraction of the mass from which a region counts as a mode.

# Restarts in search of other modes (regions/restarts.py).
MIN_DEPTH_RATIO = 1.7  # Predicted over observed depth, for a row to start a region,
MIN_OUTLIER_DEPTH_RATIO = 1.05  # or this if its residual is an outlier,
OUTLIER_FACTOR = 6.0  # which is this multiple of the median residual.
BARRIER_NEIGHBORS = 6  # Better rows to which the hill-valley test draws segments.
MAX_BARRIER_TESTS = 5  # Rows tested in one iteration.
MIN_BARRIER_HEIGHT = 0.5  # In typical depths.
HIGH_ROW_DEPTH = 5.0  # In typical depths: a shallower row is compared with the GP too.
# A restart's first radius, over its distance from the parent's best row.
# Long steps would leave a narrow basin.
RESTART_RADII = {"residual": 0.3, "barrier": 0.3, "line": 0.1, "plane": 0.1}
MAX_CONNECTED_DEPTH = 2.0  # In typical depths: a higher row that a path reaches starts no region.
PATH_NODE_COUNT = 192  # Particles through which a curved path may lead,
PATH_NEIGHBORS = 6  # each joined to so many others.
MAX_FAILED_RESTARTS = 2  # For each known mode. Afterwards only a larger depth ratio counts.
MAX_SEARCH_ERROR_RATIO = 2.0  # Error over tolerance, below which residuals can reveal a mode.

# Exploration (design/).
DEFAULT_START_SCALE = 0.1  # In prior standard deviations.
MIN_EXPLORATION_POINTS = 8
MIN_CALLS = 20  # A cheaper run is filled up with exploration points,
MIN_CALLS_PER_INPUT = 16  # and up to this many for each input unless the fit is exact.
CONSTANT_EXPLORATION_POINTS = 64  # If all values are equal, a peak may lie between the points.
DUPLICATE_DISTANCE = 2e-3  # In normalized inputs: a design point this near a row is not evaluated.
MAX_GAUSSIAN_TAIL_WEIGHT = 0.005
EARLY_EXPLORATION_ROWS = 128  # A longer run explores before its regions have converged.
MAX_SYMMETRIES = 6  # Tested on the best mode; half as many with gradients.
MAX_AXIS_LINES = 6  # Likewise.
# The points that each stage adds to a line, as fractions of the distance to the prior's bound,
AXIS_STAGES = ((0.75,), (0.4,), (0.2, 0.57, 0.92), (0.3, 0.49, 0.66, 0.84))
NORMAL_PRIOR_BOUND = 2.5  # which is taken to be here for a normal coordinate.
AXIS_MODE_WIDTH = 5.0  # In posterior standard deviations: a nearer bound gets no line.
MIN_PLATEAU_DEPTH_RATIO = 2.5  # A Gaussian's depth over the observed one, for a further stage,
MAX_PLATEAU_GROWTH = 1.4  # unless the depth still grows by this factor along the line.
MIN_AXIS_RISE = 0.05  # Relative to the barrier's depth: a smaller rise is ignored.
MAX_QUADRATIC_DEVIATION = 0.3  # Of the depth ratio's logarithm, on a line that counts as quadratic,
MAX_PROFILE_DEVIATION = 1.0  # and on one whose input is optimized at a swapped point.
MAX_PROFILES = 2
MAX_PROFILE_DEPTH = 10.0  # In typical depths: a higher optimum starts a region.
PROFILE_ERROR = 0.3  # Of a parabola's vertex, relative to the least depth that it was fitted to.
BASIN_DEPTH_FRACTION = 0.65  # Of the plateau's depth: a higher row may be in a mode's basin.
EXPECTED_BASIN_POINTS = 3.5  # Of the plane points, in a basin like the known mode's.
MAX_PLANE_POINTS = 2048
MAX_UNVERIFIED_KL = 0.1  # The change of the covariance that unverified mass may cause.
MAX_UNVERIFIED_INTERIOR_MASS = 0.01  # For each input.
UNVERIFIED_CANDIDATE_COUNT = 16

# Replicates (design/replicates.py).
REPLICATE_STEP = 0.01  # In conditional posterior standard deviations.
GRADIENT_TOLERANCE = 0.05  # Relative error of the trapezoid rule between replicates.
MAX_TYPICAL_SLOPE = 10.0  # Of the log-likelihood, per posterior standard deviation.
MIN_NOISE_STD = 0.01  # Less noise is ignored.
NOISE_REPLICATE_COUNT = 3
MAX_LACK_OF_FIT = 0.6  # Over the tolerance: more unexplained variance calls for replicates.

# Acquisition (design/acquisition.py, design/regional.py).
MAX_BAPE_STD = 1.2  # Beyond this, BAPE's exp(variance) would select only the remotest points.
TAIL_BONUS_WEIGHT = 4.0  # Mass far along a ridge moves the covariance most, and is found last.
EXPLOITATION_EXPONENT = -0.55  # The density's weight in the acquisition is D to this power.
REFINEMENT_SCALES = (0.5, 0.2)  # In posterior standard deviations.
MIN_REFINEMENT_INPUTS = 4  # With fewer inputs, the particles are dense enough as candidates.

# Convergence (convergence/, results/build.py).
MAX_LOG_DENSITY_ERROR = 0.4  # The tolerance is 0.1 D^0.7, and at most this.
MAX_EVIDENCE_STD = 0.1
MAX_KL_CHANGE = 0.05
MAX_CHANCE_DIVERGENCE = 0.1  # What heavy tails may add to the sampling noise of that change.
KL_CHANGE_WINDOW = 0.15  # The latest fraction of validated predictions that the change spans.
STATIONARY_WINDOW = 0.4  # The latest fraction of them over which a long run may prove stationary,
MAX_STATIONARY_CHANGE = 0.033  # by changing less than this,
MIN_STATIONARY_VALIDATIONS = 15  # after so many validated predictions times D + 2,
MIN_STATIONARY_ITERATIONS = 3  # with so many iterations in each third of the window.
STATIONARY_TOLERANCE_FACTOR = 5.0  # The pointwise errors of such a run may be this much larger.
MAX_MISCLASSIFIED_MASS = 0.015  # Times √D.
MIN_EFFECTIVE_PARTICLES = 60
VALIDATION_TOLERANCE_FACTOR = 1.3  # Recent errors may exceed the tolerance by this factor.
HYSTERESIS_FACTOR = 1.25  # The error estimate varies between iterations, and would undo a pass.
MAX_CALIBRATION_FACTOR = 10.0
EXACT_TOLERANCE = 0.01  # An error, relative to the depth, that counts as zero.
FULL_ACCURACY_WEIGHT = 0.15  # A mode with a smaller fraction of the mass may be less accurate.
MAX_R_HAT = 1.05
MIN_ESS = 200
THINNING_FACTOR = 4  # Chains that miss either limit run again, so many times longer,
MAX_THINNED_TRANSITIONS = 160_000  # up to this many transitions in all.
TARGET_ESS_FRACTION = 0.25  # Chains also run again until the ESS is this fraction of the draws,
MAX_TARGET_ESS = 2500  # or at least this.
MAX_PROPOSAL_REFITS = 4  # The final proposal is refitted at most this many times,
PROPOSAL_REFIT_DRAWS = 16384  # each time to this many draws,
MAX_RELATIVE_WEIGHT = 32.0  # until no importance weight exceeds this multiple of their mean.
MAX_TAIL_WEIGHT = 0.01  # Of one point in a refit, so that no component collapses onto it.
MAX_SAMPLING_ATTEMPTS = 3  # Between these, calls test the draws of chains that failed a check.
MIN_SUBSPACE_RELATIVE_ESS = 0.1
MAX_EVIDENCE_DIFFERENCE = 0.3  # Between the particles' estimate and the final one, beyond chance.
