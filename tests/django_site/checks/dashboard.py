"""The dashboard behind the admin's login. This module is also the site's URLs."""

from io import StringIO

from asgiref.sync import sync_to_async
from django.contrib import admin
from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from django.test import Client, TestCase
from django.urls import include, path

import queuety

urlpatterns = [
    path("admin/", admin.site.urls),
    path("ops/jobs/", include("queuety.contrib.django.urls")),
]

PAUSE = "/ops/jobs/queues/pause", {"queue": "default"}
OWN_PAGE = {"origin": "http://testserver"}


REPORT = bytes(range(256)) * 5000  # of several parts


@queuety.task
def write_report():
    queuety.current_job().emit("writing")
    queuety.current_job().save_artifact("a/č.html", REPORT)


def report_page():
    job_id = write_report.enqueue().id
    queuety.drain()
    return f"/ops/jobs/jobs/{job_id}"


def user(*permissions, is_staff=True):
    made = User.objects.create(username=str(User.objects.count()), is_staff=is_staff)
    made.user_permissions.set(Permission.objects.filter(codename__in=permissions))
    return made


def visitor(*permissions, **details):
    client = Client(enforce_csrf_checks=True)
    client.force_login(user(*permissions, **details))
    return client


class Dashboard(TestCase):
    def test_strangers_are_sent_to_the_admins_login(self):
        for client in (self.client, visitor("change_dashboard", is_staff=False)):
            for page in (
                "",
                "jobs/1",
                "jobs/1/stream",
                "jobs/1/artifact",
                "metrics",
                "static/style.css",
            ):
                url = f"/ops/jobs/{page}"
                self.assertRedirects(client.get(url), f"/admin/login/?next={url}")
            assert client.post(*PAUSE, headers=OWN_PAGE).status_code == 302
        assert not queuety.is_paused("default")

    def test_staff_need_a_permission(self):
        client = visitor()
        assert client.get("/ops/jobs/").status_code == 403
        self.assertNotContains(client.get("/admin/"), "queuety")

    def test_one_permission_is_to_look(self):
        client, job_id = visitor("view_dashboard"), queuety.enqueue("invoice", {"to": "<ada>"})
        self.assertContains(client.get("/admin/"), 'href="/admin/queuety/dashboard/"')
        self.assertRedirects(client.get("/admin/queuety/dashboard/"), "/ops/jobs/")
        page = client.get(f"/ops/jobs/jobs/{job_id}")
        for text in ("&lt;ada&gt;", "read-only", "/ops/jobs/static/style.css", 'href="/admin/"'):
            self.assertContains(page, text)
        assert "default-src 'none'" in page["content-security-policy"]
        assert client.get("/ops/jobs/static/live.js")["content-type"].endswith("javascript")
        assert client.get("/ops/jobs/nothing").status_code == 404
        assert client.post(*PAUSE, headers=OWN_PAGE).status_code == 403
        assert not queuety.is_paused("default")

    def test_the_other_is_to_act_but_only_from_the_dashboards_own_pages(self):
        client = visitor("change_dashboard")
        for headers in ({}, {"origin": "http://elsewhere.test"}, {"sec-fetch-site": "same-site"}):
            assert client.post(*PAUSE, headers=headers).status_code == 403
        assert not queuety.is_paused("default")
        self.assertContains(client.post(*PAUSE, headers=OWN_PAGE), "Paused the queue default")
        assert queuety.is_paused("default")

    def test_an_artifact_is_sent_part_by_part(self):
        client, page = visitor("view_dashboard"), report_page()
        self.assertContains(client.get(page), link := f"{page}/artifact?name=a%2F%C4%8D.html")
        assert client.get(f"{page}/stream").json()["text"] == "writing"
        answer = client.get(link)
        assert not answer.is_async and answer["content-length"] == str(len(REPORT))
        assert answer["content-type"] == "application/octet-stream"
        assert answer["content-security-policy"].startswith("sandbox;")
        assert answer["content-disposition"].startswith("attachment;")
        assert len(parts := list(answer.streaming_content)) > 1 and b"".join(parts) == REPORT
        assert visitor().get(link).status_code == 403

    def test_its_model_needs_no_table_and_no_migration(self):
        call_command("dumpdata", "--all", stdout=StringIO())
        call_command("makemigrations", "--check", stdout=StringIO())


class UnderAsgi(TestCase):
    def setUp(self):
        self.async_client.force_login(user("change_dashboard"))

    async def test_it_is_served_too(self):
        self.assertContains(await self.async_client.get("/ops/jobs/"), "Overview")
        assert (await self.async_client.post(*PAUSE)).status_code == 200
        assert await queuety.aio.is_paused("default")

    async def test_and_so_is_an_artifact(self):
        page = await sync_to_async(report_page)()
        answer = await self.async_client.get(f"{page}/artifact", {"name": "a/č.html"})
        assert b"".join([part async for part in answer.streaming_content]) == REPORT
