const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

exports.activate = (context) => {
  const command = workspace.getConfiguration("mixlang").get("executable");
  const client = new LanguageClient("mixlang", { command, args: ["lsp"] }, { documentSelector: ["mix"] });
  context.subscriptions.push(client);
  return client.start();
};
