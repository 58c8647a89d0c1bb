from celery import shared_task
from django.conf import settings
from django.contrib.auth.models import Group


@shared_task
def make_group(suffix):
    Group.objects.create(name=settings.GROUP_PREFIX + suffix)
