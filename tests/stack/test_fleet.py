import pytest
from django.contrib.auth.models import Group
from django_celery_beat.models import IntervalSchedule, PeriodicTask
from kombu.exceptions import OperationalError

from tests.stack.fleet_tasks import make_group
from txcoord.testing import wait_until


def test_beat_and_a_worker_run_on_the_tests_database_and_outlast_redis(fleet, redis_server):
    fleet.imports.append("tests.stack.fleet_tasks")
    fleet.settings["GROUP_PREFIX"] = "by "
    PeriodicTask.objects.create(
        name="once",
        task=make_group.name,
        args='["beat"]',
        interval=IntervalSchedule.objects.create(every=1, period="seconds"),
        one_off=True,
    )
    fleet.start(beat=True)
    wait_until(Group.objects.filter(name="by beat").exists)
    make_group.delay("hand")
    wait_until(Group.objects.filter(name="by hand").exists)
    redis_server.restart()
    make_group.delay("new broker")
    assert wait_until(Group.objects.filter(name="by new broker").exists)


@pytest.mark.parametrize("fault", ["stop", "freeze"])
def test_publishing_fails_instead_of_waiting_for_redis(redis_server, fault):
    make_group.delay("accepted")
    getattr(redis_server, fault)()
    with pytest.raises(OperationalError):
        make_group.delay("refused")
