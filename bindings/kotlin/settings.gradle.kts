rootProject.name = "kinlog"
