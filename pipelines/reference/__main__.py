from pipelines.reference import settings_page

print(settings_page(), end="")
