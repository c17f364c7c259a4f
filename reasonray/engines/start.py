"""Starts the engine that a spec names. Each is imported only then, since its libraries are slow to load."""

from reasonray.engines.base import Engine, EngineSpec


def start_engine(spec: EngineSpec) -> Engine:
    if spec.endpoint:
        from reasonray.engines.endpoint import EndpointEngine

        return EndpointEngine(spec.endpoint, spec.patience)
    if spec.kind == "vllm":
        from reasonray.engines.vllm import VllmEngine

        return VllmEngine(spec)
    from reasonray.engines.transformers import TransformersEngine

    return TransformersEngine(spec)
