#pragma once

/// \file
/// Includes datasets, images, samplers, transforms and loaders.

#include "pullback/train/data/chunks.h"
#include "pullback/train/data/datasets.h"
#include "pullback/train/data/example.h"
#include "pullback/train/data/images.h"
#include "pullback/train/data/loader.h"
#include "pullback/train/data/samplers.h"
#include "pullback/train/data/transforms.h"
