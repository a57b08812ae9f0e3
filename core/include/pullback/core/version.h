#pragma once

// The build reads the project's version from here.
#define PULLBACK_VERSION_MAJOR 0
#define PULLBACK_VERSION_MINOR 1
#define PULLBACK_VERSION_PATCH 0
