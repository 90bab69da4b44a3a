from prometheus_client.parser import text_string_to_metric_families


def metric(runtime, name, **labels):
    """The sum of the samples that have this name and these labels."""
    families = text_string_to_metric_families(runtime.metrics.text("model").decode())
    samples = (sample for family in families for sample in family.samples)
    return sum(each.value for each in samples if each.name == name and each.labels.items() >= labels.items())
