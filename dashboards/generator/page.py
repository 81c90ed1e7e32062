"""What the three dashboards have in common: variables, links, fault annotations, and numbered panels."""

from __future__ import annotations

import json

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as models

from .promql import Scope

DATASOURCE = common.DataSourceRef(type_val="prometheus", uid="${datasource}")
_TAG = "edgevitals"


def page(name: str, description: str) -> dashboard.Dashboard:
    others = dashboard.DashboardLink("edgevitals").type(models.DashboardLinkType.DASHBOARDS).tags([_TAG])
    return (
        dashboard.Dashboard(f"edgevitals / {name.capitalize()}")
        .uid(f"edgevitals-{name}")
        .description(description)
        .tags([_TAG])
        .readonly()
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .time("now-3h", "now")
        .refresh("1m")
        .link(others.keep_time(True).include_vars(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(variable("job", "Job", "edge_agent_info"))
    )


def variable(name: str, label: str, series: str, *, many: bool = True) -> dashboard.QueryVariable:
    made = (
        dashboard.QueryVariable(name)
        .label(label)
        .datasource(DATASOURCE)
        .query(f"label_values({series}, {name})")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.NATURAL_ASC)
    )
    everything = models.VariableOption(selected=True, text="All", value="$__all")
    return made.multi(True).include_all(True).all_value(".+").current(everything) if many else made


def devices_variable(*, many: bool = True) -> dashboard.QueryVariable:
    return variable("instance", "Device", 'edge_agent_info{job=~"$job"}', many=many)


def fault_annotations(scope: Scope) -> list[dashboard.AnnotationQuery]:
    """The gauge's value is the fault's own time, so a mark is exact however seldom the device reports."""

    def marks(name: str, injected: str, color: str) -> dashboard.AnnotationQuery:
        latest = scope.series("edge_hardware_last_fault_timestamp_seconds", f'injected="{injected}"')
        return (
            dashboard.AnnotationQuery()
            .name(name)
            .datasource(DATASOURCE)
            .enable(True)
            .icon_color(color)
            .expr(f"({latest} > 0) * 1000 >= $__from")
            .use_value_for_time(True)
            .title_format("{{component}} fault on {{instance}}")
            .tag_keys("component,severity")
        )

    return [marks("Faults", "false", "red"), marks("Drills", "true", "blue")]


def link(title: str, name: str, **fields: str) -> dict[str, str]:
    """From a table's row to a dashboard. `fields` gives the column that fills each of its variables."""
    chosen = [f"var-{variable}=${{__data.fields.{field}:percentencode}}" for variable, field in fields.items()]
    carried = ["${datasource:queryparam}", "${job:queryparam}", "${__url_time_range}"]
    return {"title": title, "url": f"/d/edgevitals-{name}?{'&'.join([*chosen, *carried])}"}


def to_json(builder: dashboard.Dashboard) -> str:
    built = builder.build()
    for number, panel in enumerate(built.panels or [], 1):
        panel.id_val = number
    controls: list[models.DashboardLink | models.AnnotationQuery]
    controls = [*(built.links or []), *(built.annotations.list_val or [])]
    for control in controls:
        control.placement = None  # type: ignore[assignment]  # the SDK's default tucks them away in a menu
    return json.dumps(built, cls=JSONEncoder, indent=2, sort_keys=True) + "\n"
