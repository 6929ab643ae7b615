// The page has one state. state/ changes it, views/ show it, and client/ asks the service.

import { keepConnected } from "./state/connection.js";
import { keepReadingsFresh } from "./state/readings.js";
import { keepSaved, restore } from "./state/saving.js";
import { showAttention } from "./views/attention.js";
import { showEarlier } from "./views/earlier.js";
import { showEditor } from "./views/editor.js";
import { showExporting } from "./views/exporting.js";
import { showHeader } from "./views/header.js";
import { showPredictions } from "./views/predictions.js";
import { showRuns } from "./views/runs.js";
import { showSamples } from "./views/samples.js";
import { showSettings } from "./views/settings.js";
import { showText } from "./views/text.js";

restore();
keepSaved();
keepReadingsFresh(); // before the views, so that none of them takes an old reading for the new text's

showHeader();
showEditor();
showSettings();
showRuns();
showExporting();
showEarlier();
showSamples();
showText();
showPredictions();
showAttention();

keepConnected();
