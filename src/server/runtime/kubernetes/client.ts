// The part of the Kubernetes client that the driver calls. The build bundles it into dist/kubernetes.js, so an install
// carries 1.4 MB of the client and not 65. The package's index would bring in every other API group too.
export { KubeConfig } from '@kubernetes/client-node/dist/config.js';
export { CoreV1Api } from '@kubernetes/client-node/dist/gen/index.js';
export { makeInformer } from '@kubernetes/client-node/dist/informer.js';
