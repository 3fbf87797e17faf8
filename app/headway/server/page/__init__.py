"""The web page at `/` and the API's reference at `/docs`."""

from fastapi import APIRouter

router = APIRouter(include_in_schema=False)
