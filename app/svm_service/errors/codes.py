"""The error codes. Each has its kind, its meaning, and any options that it is always about.

Calling one makes the exception: `raise Errors.one_class(detail, columns=[name], options={"task": "anomaly"})`.
"""

from enum import Enum

from svm_service.errors import (
    BadData,
    Columns,
    Conflict,
    Forbidden,
    NotFound,
    Options,
    QueueFull,
    ServiceError,
    TooLarge,
    Unauthorized,
    Unavailable,
    Unsupported,
    WrongMethod,
    advised_values,
)


class _ErrorCode(Enum):
    def __init__(self, kind: type[ServiceError], meaning: str, *options: str) -> None:
        self.kind = kind
        self.meaning = meaning
        self.options = options

    def __call__(self, detail: str, columns: Columns = (), options: Options = ()) -> ServiceError:
        return self.kind(self.name, detail, columns, advised_values(self.options) | advised_values(options))


class Errors(_ErrorCode):
    """Those that a route can answer with."""

    # Access
    unauthorized = Unauthorized, "The API key is missing or wrong"
    read_only_key = Forbidden, "The key may only predict and read"
    predict_only_key = Forbidden, "The key may only predict, send feedback and read the input schema"
    admin_only = Forbidden, "Only an admin key may manage keys"
    model_not_allowed = Forbidden, "The key is not for a model of this name, whether or not there is one"
    path_not_allowed = Forbidden, "The key may not train on this `path`", "path"
    host_not_allowed = Forbidden, "No key is set, and the request's `Host` is not one that the service answers"
    cross_site = Forbidden, "A page from another site tried to write, and no key is set"

    # Things that are not there
    not_found = NotFound, "There is no such route"
    method_not_allowed = WrongMethod, "The route does not take this method"
    unknown_model = NotFound, "No model has this name"
    unknown_version = NotFound, "The model has no such version"
    unknown_alias = NotFound, "The model has no such alias"
    unknown_key = NotFound, "No key has this name"
    unknown_path = BadData, "No table is at this `path`", "path"
    unknown_job = NotFound, "No job has this id"

    # The state of a model, a job or the server
    model_not_named = Conflict, "The request names no model, and would reach the demo though there are others", "model"
    not_trained = Conflict, "There is no model named `default` yet"
    no_active_version = Conflict, "The model has versions, but none is active"
    version_active = Conflict, "The active version cannot be deleted alone"
    version_aliased = Conflict, "A version that has an alias cannot be deleted alone"
    key_exists = Conflict, "A key has this name already"
    last_admin_key = Conflict, "Revoking this key would leave nobody to manage keys"
    job_finished = Conflict, "The job has ended, so it cannot be cancelled"
    no_held_out_rows = Conflict, "The version was trained on every row, so it has no score"
    no_out_of_fold_scores = Conflict, "The version has no scores from which to choose a threshold", "threshold"
    no_training_rows = Conflict, "The version was imported, so it has no rows to plot"
    ambiguous_feedback = Conflict, "An id stands for several predictions, or many labels would be replaced"
    no_feedback = Conflict, "No prediction in the period has had feedback"
    no_source = Conflict, "The server has no `SVM_SOURCE_URL`", "path"
    source_changed = Conflict, "A part of the table changed during the fit", "path"
    onnx_not_installed = Conflict, "The extra `onnx` is not installed"
    lake_not_installed = Conflict, "The server lacks the extra `lake`"
    embed_not_installed = Conflict, "The server lacks the extra `embed`"
    encoder_unavailable = Conflict, "The text encoder cannot be found or downloaded"
    encoder_unsupported = Conflict, "The text encoder needs steps that the service lacks, or does not say which"
    wrong_encoder = Conflict, "The version was trained with another text encoder than the server's"

    # Limits
    upload_too_large = TooLarge, "A file is too large, as sent or unpacked"
    source_too_large = TooLarge, "A `path` names too many parts or bytes", "path"
    body_too_large = TooLarge, "A JSON or tensor body is too large"
    json_too_deep = TooLarge, "JSON nests too deeply"
    batch_too_large = TooLarge, "A request has too many rows, keys or labels, or its reply too many figures"
    line_too_long = TooLarge, "A line of a file is over 4 MB"
    too_many_columns = TooLarge, "A table has too many columns"
    too_many_classes = TooLarge, "The target has too many classes", "target"
    too_wide = TooLarge, "The columns encode to too many terms", "ignore", "max_levels"
    out_of_memory = TooLarge, "The fit needs more memory than it may use"
    model_too_large = TooLarge, "A model file unpacks to more than is allowed"
    output_too_large = TooLarge, "The scored table does not fit in a sheet"
    queue_full = QueueFull, "Too many jobs are waiting"

    # The request
    unknown_encoding = Unsupported, "The `Content-Encoding` is neither gzip nor deflate"
    invalid_option = BadData, "An option is unknown, has a wrong value, or conflicts with another"
    invalid_path = BadData, "A `path` leads out of the source, or to a link", "path"
    invalid_form = BadData, "The multipart body cannot be read"
    invalid_json = BadData, "A body or a file is not valid JSON"
    invalid_body = BadData, "The JSON does not have the shape that the route takes"
    invalid_tensor = BadData, "A tensor's type, shape and data do not agree"
    invalid_id = BadData, "A prediction's id is unusable, or is given in the wrong place"
    invalid_label = BadData, "A label in feedback is unusable"
    unknown_output = BadData, "The model has no output of this name"
    empty_batch = BadData, "A batch has no rows"
    missing_file = BadData, "No table was sent"
    idempotency_key_reused = BadData, "The `Idempotency-Key` belongs to another request"

    # The file
    empty_file = BadData, "The file is empty"
    no_rows = BadData, "The file has no rows of data, or too few"
    not_text = BadData, "The file is binary, or not in the encoding that it was read in"
    not_a_table = BadData, "The file is of a kind that holds no table, or that cannot be read"
    not_one_table = (
        BadData,
        "A zip holds no file, too many, or several inside another zip; or a folder holds several tables",
    )
    unsupported_table = BadData, "A lake table is of a kind, or uses a feature, that cannot be read"
    formulas_not_calculated = BadData, "A column that is needed holds formulas with no saved values"
    parts_differ = BadData, "A part of the table lacks a column that is needed, or has its dates in another order"
    broken_gzip = BadData, "Compressed data is damaged or cut short"
    broken_zip = BadData, "A zip is damaged or has a password"
    broken_file = BadData, "A binary file, or the log of a lake table, is damaged"
    broken_row = BadData, "A row does not fit the table"
    unknown_sheet = BadData, "The workbook has no such sheet", "sheet"
    invalid_model_file = BadData, "The file is damaged, or is no exported model"
    upload_missing = BadData, "A job's stored upload is gone"

    # Columns and cells
    unknown_column = BadData, "An option or a row names a column that does not exist"
    missing_column = BadData, "A column that is needed is not there"
    ambiguous_column = BadData, "Two names could mean the same column"
    wrong_feature_count = BadData, "A row or a file has the wrong number of values"
    invalid_row = BadData, "A row is not an object or a list, or a cell is one"
    missing_value = BadData, "A value is null in a column that had no missing values in training"
    not_a_number = BadData, "A cell should be a number"
    not_finite = BadData, "A number is NaN, infinite or too large"
    not_a_date = BadData, "A cell should be a date"
    ambiguous_number = BadData, "A number reads two ways"
    mixed_currencies = BadData, "Amounts are in different currencies"
    ambiguous_date = BadData, "A date reads two ways", "date_order"
    bad_weight = BadData, "A row's weight is missing, negative or too large", "weight"
    ambiguous_period = BadData, "Rows of one series and period could add up, or correct each other", "series"
    future_unknown = BadData, "A forecast lacks the future values of its `known` columns", "known", "horizon"
    bad_time = BadData, "A row's `time` is missing, ambiguous, or far from all others", "time"

    # The target
    target_unclear = BadData, "The target was only guessed, and the model is no better than chance", "target"
    one_column = BadData, "The file has one column, so nothing is left beside the label", "delimiter"
    no_features = BadData, "Every column but the target was left out", "features"
    one_class = BadData, "The target has fewer than two classes", "target"
    continuous_target = BadData, "Classification was asked for, but the target is a quantity", "target"
    unique_target = BadData, "Nearly every row has a class of its own", "target"
    negative_target = BadData, "A negative target has no logarithm", "transform"
    constant_target = BadData, "A regression's target never varies"
    ambiguous_target = BadData, "Several columns could hold the labels", "target"
    no_labels = BadData, "No row has a usable label"
    unknown_labels = BadData, "The labels are not those of the model", "target"
    unknown_class = BadData, "An option names a class that the model does not have"

    # Training
    cannot_split = BadData, "There are too few groups or times to hold rows out", "test_size"
    too_many_folds = BadData, "There are fewer rows, groups or times than folds", "folds"
    time_limit = BadData, "The job ran out of time, or is sure to", "time_limit", "budget"
    goal_unreachable = BadData, "No threshold meets the goal"
    overflow = BadData, "The values are too large to compute with"
    not_separable = BadData, "Step search found no separating hyperplane"
    step_search_too_large = BadData, "The table is too large for step search"

    # What a version cannot do
    not_a_forecast = BadData, "The version does not forecast", "horizon"
    only_forecasts = BadData, "The version forecasts, so it does not take single rows"
    not_calibrated = BadData, "The version has no probabilities or intervals"
    too_few_rows = BadData, "The version saw too few rows for so wide an interval"
    no_classes = BadData, "Only a classifier can be plotted"
    no_effects = BadData, "A column of free text has no values to compare"
    not_exportable = BadData, "ONNX cannot compute this model as the service does"

    # Storage and workers
    storage_unavailable = Unavailable, "The database or the file store is full or cannot be reached"
    storage_denied = Unavailable, "The file store refuses access"
    source_unreachable = Unavailable, "The bucket of `SVM_SOURCE_URL` does not answer", "path"
    source_unavailable = Unavailable, "`SVM_SOURCE_URL` cannot be read"
    model_damaged = Unavailable, "A version's file is missing or fails its checksum"
    newer_format = Unavailable, "The data was written by a newer release. For an import, the status is 422"
    newer_job = Unavailable, "The worker is too old for the job's options"
    fit_crashed = Unavailable, "The fit crashed or was killed on every try"
    internal_error = ServiceError, "A fault in the service. Its log has the cause"


class LocalErrors(_ErrorCode):
    """Those that arise in the user's own process, and so have no HTTP status."""

    # The client and the command line
    unreachable = ServiceError, "No service answered"
    unexpected_reply = ServiceError, "Something answered, but not this service"
    cancelled = ServiceError, "The job that was waited for was cancelled"
    invalid_url = BadData, "The service's address is not a URL"

    # Starting, and backup
    unsupported_system = BadData, "The service cannot run on this operating system"
    invalid_setting = BadData, "An environment variable has a wrong value"
    database_unusable = Unavailable, "SQLite is too old, or the database belongs to another program"
    not_sqlite = BadData, "`backup` copies only SQLite"
    no_data = BadData, "There is no database to copy"
    not_empty = Conflict, "The folder for the backup already holds files"
    files_missing = Conflict, "A file that the database names is not in the store"
