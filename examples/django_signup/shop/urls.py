from accounts import views
from django.urls import path

urlpatterns = [path("signups", views.sign_up)]
