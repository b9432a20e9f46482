"""The stages in order: prepare, train, evaluate."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from structclip.config.loading import SettingsRequest
from structclip.distributed.prepare import write_shards
from structclip.errors import CorruptShardError
from structclip.evaluation import Benchmark
from structclip.pipeline.benchmark_suite import BenchmarkSuite
from structclip.pipeline.evaluate import EvaluationResult, evaluate
from structclip.pipeline.prepare import get_prepare_guard, prepare
from structclip.pipeline.run_directory import RunDirectory
from structclip.pipeline.session import Session
from structclip.pipeline.train import train
from structclip.shards.manifest import PreparedDataset
from structclip.shards.summary import format_summary
from structclip.sources import Source

logger = logging.getLogger(__name__)


def run_pipeline(
    sources: Sequence[Source], request: SettingsRequest, benchmarks: Sequence[Benchmark], session: Session
) -> EvaluationResult:
    """Run all stages in the session's output directory. A shard that turns out to be corrupt is rebuilt."""
    directory = session.options.output_directory
    request = RunDirectory(directory).guard.resolve_settings(get_prepare_guard(directory).resolve_settings(request))
    dataset = prepare_and_summarize(sources, request, session)
    try:
        return train_and_evaluate(dataset, request, benchmarks, session)
    except CorruptShardError:
        dataset = prepare(sources, request, directory, write_shards, verify_shards=True)
        return train_and_evaluate(dataset, request, benchmarks, session)


def prepare_and_summarize(sources: Sequence[Source], request: SettingsRequest, session: Session) -> PreparedDataset:
    session.check_worker_count()
    dataset = prepare(sources, request, session.options.output_directory, write_shards)
    logger.info("%s\n", format_summary(dataset))
    return dataset


def train_and_evaluate(
    dataset: PreparedDataset, request: SettingsRequest, benchmarks: Sequence[Benchmark], session: Session
) -> EvaluationResult:
    directory = RunDirectory(session.options.output_directory)
    request = directory.guard.resolve_settings(request)
    suite = BenchmarkSuite.from_benchmarks(benchmarks, dataset.manifest.format_version)
    train_result = train(dataset, request, suite, directory, session.run_job, session.tracker)
    evaluation_result = evaluate(train_result, session.tracker)
    session.tracker.record.model_directory = directory.model
    return evaluation_result
